"""`review`: confirm and correct a run's predictions in the browser."""

import os
import threading
import webbrowser
from contextlib import suppress
from pathlib import Path

from noctule.foundation.errors import InputError, count
from noctule.options import ReviewOptions, command
from noctule.reviewing.results import SHEET_FILE
from noctule.reviewing.server import listen, serve
from noctule.reviewing.session import Session
from noctule.runs.cases import cases_file
from noctule.runs.folder import locked


@command(ReviewOptions)
def review(options: ReviewOptions) -> Path:
    """Serve the page until Ctrl-C, and return the path of the sheet of finished scans.

    `ready` is called with the page's address, and by default prints it.
    """
    folder = Path(options.run).expanduser()
    folder = folder.parent if folder.is_file() else folder
    cases_file(folder)
    if not os.access(folder, os.W_OK):
        raise InputError(f"You have no permission to write in {folder}. Work on a copy of it.")

    def ready(address: str) -> None:
        options.ready(address)
        options.progress(f"{note} Every step is saved at once. Stop with Ctrl-C.".strip(), 0, 0)
        if not options.no_browser:
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()

    with locked(folder, "If it is a review, use its page. Otherwise wait for it, or stop it."):
        session = Session(folder)
        with listen(options.port) as listener, suppress(KeyboardInterrupt):
            note = session.repair()
            serve(session, listener, ready)
    if done := sum(bool(journal.result) for journal in session.journals):
        command = session.results.train_command()
        options.progress(f"To learn from the {count(done, 'finished scan')}: {command}", 0, 0)
    return session.results.folder / SHEET_FILE
