"""The argument parsers."""

import argparse
import difflib
from collections import deque
from typing import Any, NoReturn

import shtab

from plmdb import __version__
from plmdb.cli.arguments import ANY_VALUE, COMMON, MMSEQS_ADVICE, MMSEQS_HARMLESS, OFF, ON, SWITCH
from plmdb.cli.table import COMMANDS, Command
from plmdb.errors import UsageError

DESCRIPTION = "Find remote protein homologs with protein language models"


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, argument_default=argparse.SUPPRESS, **settings)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see {self.prog} --help")


def did_you_mean(word: str, known: list[str]) -> str:
    return "".join(f" (did you mean {match}?)" for match in difflib.get_close_matches(word, known, 1))


def option_groups(command: Command) -> dict[str, list[Any]]:
    return command.groups | {"general": [*command.resources, *COMMON]}


def _filled(parser: Parser, command: Command) -> Parser:
    for names, settings in command.positionals:
        parser.add_argument(*names, default=None, **settings).complete = shtab.FILE  # type: ignore[attr-defined]
    for title, members in option_groups(command).items():
        group = parser.add_argument_group(title)
        for names, settings in members:
            group.add_argument(*names, **settings)
    return parser


def command_parser(command: Command) -> Parser:
    shapes = {None: "{} ", "?": "[{}] ", "+": "{}... "}
    paths = "".join(shapes[settings.get("nargs")].format(settings["metavar"]) for _, settings in command.positionals)
    parser = Parser(
        prog=f"plmdb {command.name}",
        usage=f"%(prog)s {paths}[options]",
        description=f"{command.summary}.",
        epilog=f"Example: plmdb {command.name} {command.example}",
    )
    return _filled(parser, command)


def main_parser(with_options: bool = False) -> Parser:
    parser = Parser(
        prog="plmdb", description=f"{DESCRIPTION}.", epilog="plmdb COMMAND --help shows a command's options."
    )
    parser.add_argument("--version", action="version", version=__version__)
    shtab.add_argument_to(parser, "--print-completion", help="print a completion script for this shell")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for command in COMMANDS:
        subparser = commands.add_parser(command.name, help=command.summary)
        if with_options:
            _filled(subparser, command)
    return parser


def _without_mmseqs_flags(words: list[str]) -> list[str]:
    """Those that cannot change a result are dropped, and the others refused."""
    kept, rest = [], deque(words)
    while rest:
        word = rest.popleft()
        flag, _, value = word.partition("=")
        if word == "--greedy-best-hits" and rest and rest[0].lower() in SWITCH:  # MMseqs2's switches take a value
            kept += [word] if rest.popleft().lower() in ON else []
            continue
        if flag not in MMSEQS_HARMLESS and flag not in MMSEQS_ADVICE:
            kept.append(word)
            continue
        harmless = MMSEQS_HARMLESS.get(flag)
        if not value and rest and (harmless not in (SWITCH, OFF) or rest[0].lower() in SWITCH):
            value = rest.popleft()
        if harmless is None or not (harmless == ANY_VALUE or (value.lower() or ON[0]) in harmless):
            advice = MMSEQS_ADVICE.get(flag, "leave it out")
            raise UsageError(f"{flag} {value}".strip() + f" is MMseqs2's, and has no meaning here: {advice}")
    return kept


def parse(argv: list[str]) -> tuple[Command, dict[str, Any]]:
    """The command and the arguments that were given. Options may come between the paths."""
    commands = {command.name: command for command in COMMANDS}
    if not argv or argv[0].startswith("-"):
        main_parser(with_options=True).parse_args(argv or ["--help"])
    if argv[0] not in commands:
        raise UsageError(f"{argv[0]} is not a command{did_you_mean(argv[0], list(commands))}; see plmdb --help")
    command, parser = commands[argv[0]], command_parser(commands[argv[0]])
    words = _without_mmseqs_flags(argv[1:])
    given, unknown = parser.parse_known_intermixed_args(words or ["--help"] * bool(command.positionals))
    if unknown:
        flags = [name for members in option_groups(command).values() for names, _ in members for name in names]
        word = next((word for word in unknown if word.startswith("-")), unknown[0])
        parser.error(f"{word} is not an argument of this command{did_you_mean(word, flags)}")
    if command.name.startswith("easy-"):
        from plmdb.cli.easy_paths import with_tmp_apart

        return command, with_tmp_apart(vars(given), [names[0] for names, _ in command.positionals])
    return command, vars(given)
