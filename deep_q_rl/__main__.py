import sys

from deep_q_rl.cli import main

sys.exit(main())
