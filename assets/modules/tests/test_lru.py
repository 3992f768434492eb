import unittest

from lru import LruCache


class LruTest(unittest.TestCase):
    def setUp(self) -> None:
        self.cache = LruCache(2)
        self.cache.put("a", 1)
        self.cache.put("b", 2)

    def values(self) -> list[int | None]:
        return [self.cache.get(key) for key in "abc"]

    def test_the_oldest_goes(self) -> None:
        self.cache.put("c", 3)
        self.assertEqual(self.values(), [None, 2, 3])
        self.assertEqual(len(self.cache), 2)

    def test_after_a_read(self) -> None:
        self.cache.get("a")
        self.cache.put("c", 3)
        self.assertEqual(self.values(), [1, None, 3])

    def test_after_a_write(self) -> None:
        self.cache.put("a", 10)
        self.cache.put("c", 3)
        self.assertEqual(self.values(), [10, None, 3])

    def test_a_bad_capacity(self) -> None:
        with self.assertRaises(ValueError):
            LruCache(0)
