"""What a site may refuse to send, beyond the updates that training needs."""

from enum import StrEnum


class Disclosure(StrEnum):
    """A kind of data that leaves a site only if its policy allows. The value is its key there."""

    LABEL_COUNTS = "share-label-counts"
    MOMENTS = "share-moments"
    RIDGE = "share-ridge"
    SCALES = "share-scales"
    SCORES = "share-scores"
    STYLES = "share-styles"

    @property
    def words(self) -> str:
        """Its name in a sentence."""
        return _WORDS[self]


_WORDS = {
    Disclosure.LABEL_COUNTS: "label counts",
    Disclosure.MOMENTS: "class moments",
    Disclosure.RIDGE: "ridge statistics",
    Disclosure.SCALES: "columns' scales",
    Disclosure.SCORES: "scores of single samples",
    Disclosure.STYLES: "styles",
}
