"""The same as `mmlesion browse`."""

import sys

from mmlesion.cli import main

if __name__ == "__main__":
    sys.exit(main(["browse", *sys.argv[1:]]))
