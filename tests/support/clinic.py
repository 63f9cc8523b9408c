"""Three hospitals' digits as a user would keep them: image files, and a table with the patients."""

import csv

import numpy as np
from PIL import Image

from support.files import some_digits
from support.methods import QUICK

HOSPITALS = ("east", "north", "west")
SETTINGS = QUICK | {
    "runtime": "inline",
    "device": "cpu",
    "data.partition": "natural",
    "data.columns": "client:hospital,group:patient",
    "model.name": "fu_flower.testing:backbone",
    "train.rounds": 2,
    "train.epochs": 1,
    "train.batch-size": 8,
    "forget.method": "retrain",
    "audit.retrainings": 0,
    "audit.features": 0,
    "engine.cores": 1,
    "engine.server-threads": 1,
}


class Clinic:
    """Each patient has a few images, and a name that is easy to find in any file."""

    def __init__(self, folder, patients=30, images_a_patient=4):
        self.folder, self.rows, self._images_a_patient, self._count = (
            folder,
            [],
            images_a_patient,
            0,
        )
        self._pixels, self._labels = some_digits(1797)
        for _ in range(patients):
            self.admit()
        self.settings = SETTINGS | {"data.source": str(folder)}

    def admit(self, patient=None, hospital=None):
        """Add a patient's images, and return the patient."""
        number = self._count // self._images_a_patient
        patient, hospital = patient or f"Jane-Roe-{number:03d}", hospital or HOSPITALS[number % 3]
        for row in range(self._count, self._count + self._images_a_patient):
            path = f"scans/{patient}/{row}.png"
            (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(self._pixels[row]).save(self.folder / path)
            self.rows.append([path, f"digit {self._labels[row] % 4}", hospital, patient])
        self._count += self._images_a_patient
        self.save()
        return patient

    def paths(self, patient):
        return [path for path, *_, owner in self.rows if owner == patient]

    def pixels(self, paths):
        """Return each image's bytes, as a decoded cache would hold them."""
        return [np.asarray(Image.open(self.folder / path)).tobytes() for path in paths]

    def repaint(self, patient):
        for path in self.paths(patient):
            Image.fromarray(255 - np.asarray(Image.open(self.folder / path))).save(
                self.folder / path
            )

    def delete(self, paths, rows_too=True):
        for path in paths:
            (self.folder / path).unlink()
        self.rows = [row for row in self.rows if not (rows_too and row[0] in paths)]
        self.save()

    def save(self):
        with (self.folder / "scans.csv").open("w", newline="") as file:
            csv.writer(file).writerows([["path", "label", "hospital", "patient"], *self.rows])
