"""The same as `mmlesion print-config`."""

import sys

from mmlesion.cli import main

if __name__ == "__main__":
    sys.exit(main(["print-config", *sys.argv[1:]]))
