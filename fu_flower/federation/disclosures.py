"""What a site keeps to itself unless its policy says otherwise."""

from enum import StrEnum


class Disclosure(StrEnum):
    """A kind of data that leaves a site only if its policy allows. The value is its key there."""

    FIGURES = "share-figures"
    LABEL_COUNTS = "share-label-counts"
    MOMENTS = "share-moments"
    RIDGE = "share-ridge"
    SCALES = "share-scales"
    SCORES = "share-scores"
    STYLES = "share-styles"
    UPDATES = "share-updates"

    @property
    def words(self) -> str:
        """Its name in a sentence."""
        return _WORDS[self]


_WORDS = {
    Disclosure.FIGURES: "a site's own figures",
    Disclosure.LABEL_COUNTS: "label counts",
    Disclosure.MOMENTS: "class moments",
    Disclosure.RIDGE: "ridge statistics",
    Disclosure.SCALES: "columns' scales",
    Disclosure.SCORES: "scores of single samples",
    Disclosure.STYLES: "styles",
    Disclosure.UPDATES: "single updates",
}
