"""The process behind `Interpreter`: it reads pickled calls, and writes their pickled results."""

import pickle
import sys
import traceback
from pathlib import Path

from tests.release import Version

version = Version(Path(sys.argv[1]))
calls, replies = sys.stdin.buffer, sys.stdout.buffer
sys.stdout = sys.stderr
while calls.peek():
    function, arguments, options = pickle.load(calls)
    try:
        reply = function(*arguments, **options), None
        version.check_imports()
    except Exception:
        reply = None, traceback.format_exc()
    pickle.dump(reply, replies)
    replies.flush()
