"""``fastgcl recommend``."""

from argparse import ArgumentParser, Namespace

from fastgcl.cli import output

HELP = "list the best items for some users, for all, or for a new user"


def add_arguments(parser: ArgumentParser) -> None:
    who = parser.add_mutually_exclusive_group()
    who.add_argument("--user", action="append", metavar="ID", help="a user; repeat for more (default: all users)")
    who.add_argument("--item", action="append", metavar="ID", help="an item of one new user; repeat for more")
    parser.add_argument("--include-seen", action="store_true", help="also rank the items that a user already has")
    output.add_list_flags(parser)


def run(args: Namespace) -> None:
    from fastgcl.models.saving import load
    from fastgcl.serving.server import NEW_USER

    model, options = load(args.folder, frozen=True), {"k": args.k, "exclude_seen": not args.include_seen}
    users = args.user and [*dict.fromkeys(args.user)]
    if args.item and args.json:
        output.print_json_lists(args, [NEW_USER], lambda _: [model.fold_in(args.item, scores=True, **options)])
    elif args.item:
        output.give_rows(args, model.fold_in_rows(args.item, **options))
    elif args.json:
        owners = users or [*model.data.user_ids]
        output.print_json_lists(args, owners, lambda part: model.recommend(part, scores=True, **options))
    else:
        output.give_rows(args, model.recommendations(users, **options))
