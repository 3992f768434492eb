import unittest
from itertools import pairwise

from semver import compare


class SemverTest(unittest.TestCase):
    def assert_ascending(self, *versions: str) -> None:
        for older, newer in pairwise(versions):
            with self.subTest(older=older, newer=newer):
                self.assertEqual((compare(older, newer), compare(newer, older)), (-1, 1))

    def test_numbers(self) -> None:
        self.assert_ascending("0.9.9", "1.2.0", "1.10.0", "1.10.1")

    def test_prereleases(self) -> None:
        self.assert_ascending("1.0.0-1", "1.0.0-rc", "1.0.0-rc.2", "1.0.0-rc.11", "1.0.0")

    def test_builds(self) -> None:
        self.assertEqual(compare("1.0.0+monday", "1.0.0+friday"), 0)

    def test_bad_text(self) -> None:
        with self.assertRaises(ValueError):
            compare("1.0", "1.0.0")
