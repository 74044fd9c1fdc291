from argparse import ArgumentParser

import pytest

from warploom import testing


def parse(*words):
    parser = ArgumentParser()
    testing.add_tensor_init_args(parser)
    args = parser.parse_args(words)
    testing.validate_tensor_init_args(args, parser)
    return args.init_normal, args.normal_mean, args.normal_std


def test_the_options_of_a_normal_distribution():
    assert parse() == (False, 0, 1)
    assert parse("--init_normal", "--normal_mean", "2", "--normal_std", "0.5") == (True, 2, 0.5)


@pytest.mark.parametrize(
    ("words", "message"),
    [(["--normal_std", "2"], "need --init_normal"), (["--init_normal", "--normal_std=-1"], "neg")],
)
def test_options_that_would_be_ignored_or_make_no_sense_are_refused(words, message, capsys):
    with pytest.raises(SystemExit):
        parse(*words)
    assert message in capsys.readouterr().err
