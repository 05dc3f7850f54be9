"""The entry point of ``python -m mmlesion``."""

from mmlesion.cli import main

raise SystemExit(main())
