"""CelebA's faces as a table of any size: blond against dark hair, with no other column."""

import csv

import natural


def write_table(data, folder, count, skipped=0):
    """`data` is the folder of natural.py. The yardstick's training faces come first."""
    early, later = natural._faces(data)
    faces = natural._labelled([*early, *later][skipped:][:count], "Blond_Hair", ["dark hair", "blond hair"])
    with (folder / "faces.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label"), *((face.path, face.label) for face in faces)])
    return folder / "faces.csv"
