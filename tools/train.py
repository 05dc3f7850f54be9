"""The same as `mmlesion train`."""

import sys

from mmlesion.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
