"""The list of files that a build did not simply pack."""

from packer.base.problems import Outcome, Problem, Problems, rest_of_sample


def test_adding_problems_leaves_the_earlier_list_alone():
    earlier = Problems([Problem("a.jpg")])
    assert (len(earlier + [Problem("b.jpg")]), len(earlier)) == (2, 1)  # noqa: RUF005


def test_skipped_files_are_sorted_and_named_once():
    shared = Problem("b.txt", Outcome.UNREADABLE, "gone")
    stray = Problem("a.md", Outcome.NOT_A_SAMPLE, "not a sample")
    packed = [Problem("c.jpg", Outcome.SUSPECT), Problem("d.jpg", Outcome.OUTDATED)]
    problems = Problems([shared, Problem(".git/", Outcome.IGNORED), shared, stray, *packed])
    assert problems.skipped() == [stray, shared]


def test_the_other_files_of_a_bad_sample_are_read_again_later():
    (other,) = rest_of_sample([b"a.jpg", b"", b"a.txt"], Problem("a.jpg", reason="cut", stamp=7))
    assert (other.path, other.outcome, other.stamp) == ("a.txt", Outcome.BAD, 0)
