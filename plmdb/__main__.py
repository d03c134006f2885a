import sys

from plmdb.cli.main import main

sys.exit(main())
