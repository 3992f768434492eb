import unittest

from slugify import slugify


class SlugifyTest(unittest.TestCase):
    def test_words_and_digits(self) -> None:
        self.assertEqual(slugify("Top 10 Songs"), "top-10-songs")

    def test_accents(self) -> None:
        self.assertEqual(slugify("Crème brûlée"), "creme-brulee")

    def test_punctuation(self) -> None:
        self.assertEqual(slugify("Ready, set... go"), "ready-set-go")

    def test_ends(self) -> None:
        self.assertEqual(slugify("  (draft)  "), "draft")
        self.assertEqual(slugify("?!"), "")
