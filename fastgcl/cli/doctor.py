"""``fastgcl doctor``."""

import json
from argparse import ArgumentParser, Namespace

HELP = "show versions, devices and each kernel's backend, and check the kernels against the reference"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: Namespace) -> None:
    from fastgcl.diagnosis import diagnose

    found = diagnose()
    if args.json:
        print(json.dumps(found))
    else:
        for name, version in found["versions"].items():
            print(f"{name:<18}{version or 'not installed'}")
        print(f"{'CUDA C++ kernels':<18}{'built' if found['cuda_built'] else 'not built'}")
        print(f"{'GPUs':<18}{len(found['devices']) - 1 or 'none that torch can use'}")
        for name, device in found["devices"].items():
            print(f"\n{name}: {device['description']}")
            for kernel, state in device["kernels"].items():
                print(f"  {kernel:<18}{state['backend'] or '-':<11}{state['check']:<6}{state['reason']}")
    failed = [
        f"{kernel} on {name} ({state['fault']})"
        for name, device in found["devices"].items()
        for kernel, state in device["kernels"].items()
        if state["fault"]
    ]
    if failed:
        raise ValueError(f"the self-check failed: {'; '.join(failed)}")
