"""The same as `mmlesion test`."""

import sys

from mmlesion.cli import main

if __name__ == "__main__":
    sys.exit(main(["test", *sys.argv[1:]]))
