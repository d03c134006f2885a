"""Write man/ from the command table."""

from pathlib import Path

from argparse_manpage.manpage import Manpage

from plmdb import __version__
from plmdb.cli.parser import DESCRIPTION, command_parser, main_parser
from plmdb.cli.table import COMMANDS


def _page(parser, summary):
    parser.man_short_description = summary
    data = {"project_name": "plmdb", "version": __version__, "date": f"plmdb {__version__}", "description": summary}
    return str(Manpage(parser, _data=data, format="single-commands-section")) + "\n"


def pages():
    own = {f"plmdb-{command.name}.1": _page(command_parser(command), command.summary) for command in COMMANDS}
    return {"plmdb.1": _page(main_parser(), DESCRIPTION)} | own


if __name__ == "__main__":
    for name, text in pages().items():
        (Path(__file__).parents[1] / "man" / name).write_text(text)
