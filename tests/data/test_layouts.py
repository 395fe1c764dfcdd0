"""Invented rows, laid out as the files of well-known public data sets are.

Each case gives the file's text, and the features and targets that it holds.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import wideqnn as wq
from wideqnn._data.dataset import Layout, read_tables

N = 60
RNG = np.random.default_rng(0)
A = RNG.normal(20, 3, N).round(2)
B = RNG.uniform(0, 1, N).round(3)
COUNT = RNG.integers(1, 30, N)
BIT = RNG.integers(2, size=N)
WORD = RNG.choice(["Self-emp", "Private", "State gov"], N)
GAP = np.arange(N) % 7 == 3


class Case(NamedTuple):
    text: str
    features: list
    y: object
    test: str | None = None


def lines(template, *columns, end="\n"):
    return "".join(template.format(*row) + end for row in zip(*columns, strict=True))


def gaps(column, mark):
    return [mark if is_gap else cell for cell, is_gap in zip(column.tolist(), GAP, strict=True)]


def census_income():
    """A space after each comma. The test file has a line of junk, and a stop after each label."""
    labels = np.array(["<=50K", ">50K"])[BIT]
    row = "{}, {}, {}, {}"
    columns = COUNT, gaps(WORD, "?"), A, labels
    test = "|1x3 Cross validator\n" + lines(row + ".", *columns)
    return Case(lines(row, *columns) + "\n", [COUNT, gaps(WORD, None), A], labels, test)


def room_occupancy():
    """R's row names, with no cell of their own in the header, and a time stamp."""
    rows = lines('"{}","2020-03-01 10:{:02}:00",{},{},{}', range(1, N + 1), range(N), A, B, BIT)
    return Case('"date","Warmth","Damp","Occupancy"\n' + rows, [A, B], BIT)


def air_quality():
    """Decimal commas, times with stops, −200 for no reading, and spare semicolons."""
    readings = np.array(gaps(A, -200))
    rows = lines(
        "{:02}/03/2004;{:02}.00.00;{:g};{};{};;",
        10 + np.arange(N) // 24,
        np.arange(N) % 24,
        readings,
        COUNT,
        B,
    )
    rows = "".join(line[:20] + line[20:].replace(".", ",") for line in rows.splitlines(True))
    return Case(
        "Date;Time;CO(GT);PT08.S1(CO);AH;;\n" + rows + ";;;;;;\n" * 50, [readings, COUNT], B
    )


def forest_fires():
    """Two regions, each under its own title and header, and labels padded with spaces."""
    labels = np.array(["not fire", "fire"])[BIT]
    rows = lines("{:02},2012,{},{},{}   ", COUNT, A, B, labels).splitlines(True)
    header = "day,year,Temperature, RH,Classes  \n"
    text = ["North Region Dataset \n", header, *rows[:30], "\nSouth Region Dataset\n", header]
    return Case("".join(text + rows[30:]), [COUNT, [2012] * N, A, B], labels)


def protein_sites():
    """Columns aligned by spaces, after a name that differs in each row."""
    labels = np.array(["cp", "imU"])[BIT]
    names = [f"P{'X' * (row % 3)}{row}_BACT" for row in range(N)]
    return Case(lines("{:<12}{:<7}{:>6}  {:>3}", names, A, B, labels), [A, B], labels)


def customer_churn():
    """A coded identifier, Yes and No, and a lone space for a missing total."""
    codes = [f"{7000 + 37 * row}-QX{'ABC'[row % 3]}" for row in range(N)]
    labels = np.array(["No", "Yes"])[BIT]
    rows = lines("{},{},{},{},{}", codes, WORD, COUNT, gaps(A, " "), labels, end="\r\n")
    header = "customerID,Contract,tenure,TotalCharges,Churn\r\n"
    return Case(header + rows, [WORD, COUNT, gaps(A, None)], labels)


def collision_events():
    """An event number, −999.0 for what is undefined, and three decimals throughout."""
    masses = gaps(A.round(3) + 100.001, -999.0)
    labels = np.array(["b", "s"])[BIT]
    rows = lines("{},{:.3f},{},{},{}", range(100000, 100000 + N), masses, COUNT % 4, B, labels)
    return Case(
        "EventId,DER_mass,PRI_jet_num,PRI_pt,Label\n" + rows, [masses, COUNT % 4, B], labels
    )


def tumour_recurrence():
    """No header and no bare number: every cell is in single quotes, but for nan."""
    ages = np.array(["30-39", "40-49", "50-59"])[COUNT % 3]
    sides = np.array(["left", "right"])[COUNT % 2]
    labels = np.array(["no-recurrence-events", "recurrence-events"])[BIT]
    quoted = gaps(np.char.add(np.char.add("'", sides), "'"), "nan")
    rows = lines("'{}',{},'{}','{}'", ages, quoted, COUNT % 4, labels)
    return Case(rows, [ages, gaps(sides, None), COUNT % 4], labels)


def mammograms():
    """Bare numbers, and labels −1 and 1 in single quotes."""
    return Case(lines("{},{},'{}'", A, -B, 2 * BIT - 1), [A, -B], 2 * BIT - 1)


def colic_records():
    """Single spaces, many question marks, leading zeros, and a space at the end of some lines."""
    ends = [" " * (row % 2) for row in range(N)]
    rows = lines(
        "{} {} {} {:05} {}{}",
        COUNT % 2 + 1,
        gaps(A, "?"),
        gaps(COUNT, "?"),
        100 * COUNT,
        BIT + 1,
        ends,
    )
    return Case(rows, [COUNT % 2 + 1, gaps(A, None), gaps(COUNT, None), 100 * COUNT], BIT + 1)


def fuel_use():
    """Spaces between the numbers, then a tab and a quoted name."""
    names = [f"make {row} mark {row % 5}" for row in range(N)]
    rows = lines('{:<7}{:<4}{:<9}{}.\t"{}"', A, COUNT, gaps(B, "?"), 100 * COUNT, names)
    return Case(rows, [COUNT, gaps(B, None), 100 * COUNT], A)


def seed_kernels():
    """Tabs, some of them doubled."""
    tabs = gaps(np.array(["\t"] * N), "\t\t")
    return Case(lines("{}{}{}\t{}\t{}", A, tabs, B, COUNT, BIT + 1), [A, B, COUNT], BIT + 1)


def bank_calls():
    """Semicolons, quoted words, decimal points, and a feature called default."""
    labels = np.array(["no", "yes"])[BIT]
    defaults = np.array(["no", "yes", "unknown"])[COUNT % 3]
    rows = lines('{};"{}";"{}";{};"{}"', COUNT, WORD, defaults, B, labels)
    return Case(
        '"age";"job";"default";"cons.price.idx";"y"\n' + rows, [COUNT, WORD, defaults, B], labels
    )


def cell_nuclei():
    """The diagnosis follows the identifier, and the header alone ends in a comma."""
    labels = np.array(["B", "M"])[BIT]
    rows = lines("{},{},{},{}", RNG.choice(10**7, N, replace=False), labels, A, B)
    return Case('"id","diagnosis","radius_mean","fractal_worst",\n' + rows, [A, B], labels)


def loans():
    """Counts of which the last is 3+, and empty cells among words and numbers."""
    children = np.array(["0", "1", "2", "3+"])[COUNT % 4]
    labels = np.array(["N", "Y"])[BIT]
    rows = lines(
        "LP{:06},{},{},{},{}",
        range(1002, 1002 + N),
        gaps(WORD, ""),
        gaps(children, ""),
        gaps(COUNT, ""),
        labels,
    )
    features = [gaps(column, None) for column in (WORD, children, COUNT)]
    return Case("Loan_ID,Job,Dependents,LoanAmount,Loan_Status\n" + rows, features, labels)


def credit_codes():
    """Spaces, no header, and categories that are a letter and a number."""
    codes = np.char.add("A1", (COUNT % 4).astype(str))
    return Case(
        lines("{} {} A20{} {}", codes, COUNT, BIT[::-1], BIT + 1),
        [codes, COUNT, np.char.add("A20", BIT[::-1].astype(str))],
        BIT + 1,
    )


def car_ratings():
    """No header, and numerals among the words of a column."""
    prices = np.array(["vhigh", "med", "low"])[COUNT % 3]
    doors = np.array(["2", "3", "4", "5more"])[COUNT % 4]
    labels = np.array(["unacc", "acc"])[BIT]
    return Case(
        lines("{},{},{},{}", prices, prices[::-1], doors, labels),
        [prices, prices[::-1], doors],
        labels,
    )


def voice_recordings():
    """A name for each recording, and the class in the middle."""
    rows = lines("phon_R01_S{:02}_1,{:.5f},{},{},{}", range(N), A, BIT, -B, B)
    return Case("name,MDVP:Fo(Hz),status,spread1,PPE\n" + rows, [A, -B, B], BIT)


def keel_flowers():
    """KEEL's dialect of ARFF, with ranges and named outputs, in a file of another suffix."""
    labels = np.array(["rose", "tulip"])[BIT]
    header = (
        "@relation flowers\n@attribute Length real [4.3, 37.9]\n@attribute Petals integer[1,30]\n"
        "@attribute Class {rose, tulip}\n@inputs Length, Petals\n@outputs Class\n@data\n"
    )
    return Case(header + lines("{}, {}, {}", A, COUNT, labels), [A, COUNT], labels)


def strokes():
    """Identifiers in no order, and N/A among numbers."""
    rows = lines("{},{},{},{}", RNG.choice(70000, N, replace=False), WORD, gaps(A, "N/A"), BIT)
    return Case("id,work_type,bmi,stroke\n" + rows, [WORD, gaps(A, None)], BIT)


def planet_candidates():
    """Many comment lines above a header, and an identifier whose name only ends in id."""
    labels = np.array(["CONFIRMED", "FALSE POSITIVE"])[BIT]
    top = "# An invented archive\n# Wed Dec 30 14:14:11 2020\n#\n# COLUMN kepid:   KepID\n#\n"
    rows = lines(
        "{},K{:05}.01,{},{},{}",
        RNG.choice(10**7, N, replace=False),
        range(N),
        labels,
        A,
        gaps(B, ""),
    )
    header = "kepid,kepoi_name,koi_disposition,koi_period,koi_impact\n"
    return Case(top + header + rows, [A, gaps(B, None)], labels)


def heart_risk():
    """A column called row.names."""
    history = np.array(["Present", "Absent"])[COUNT % 2]
    rows = lines("{},{},{},{}", range(1, N + 1), A, history, BIT)
    return Case("row.names,ldl,famhist,chd\n" + rows, [A, history], BIT)


def sparse_rows():
    """LIBSVM's format: the label first, with its sign, and no entry for a zero."""
    middle = gaps(np.char.add(" 2:", COUNT.astype(str)), "")
    rows = lines("{:+} 1:{}{} 3:{} ", 2 * BIT - 1, A, middle, B)
    return Case(rows, [A, gaps(COUNT, 0), B], 2 * BIT - 1)


CASES = [
    *(census_income, room_occupancy, air_quality, forest_fires, protein_sites, customer_churn),
    *(collision_events, tumour_recurrence, mammograms, colic_records, fuel_use, seed_kernels),
    *(bank_calls, cell_nuclei, loans, credit_codes, car_ratings, voice_recordings, keel_flowers),
    *(strokes, planet_candidates, heart_risk, sparse_rows),
]
# In these files the target is not the last column, and its name does not settle the matter.
TARGETS = {fuel_use: "1", cell_nuclei: "2", voice_recordings: "3", planet_candidates: "3"}


@pytest.mark.parametrize("make", CASES)
def test_a_layout_gives_its_cells(make, tmp_path):
    case = make()
    paths = [tmp_path / "train.data", tmp_path / "test.data"]
    for path, text in zip(paths, [case.text, case.test or case.text], strict=True):
        path.write_bytes(text.encode())
    for rows in read_tables(*map(str, paths), Layout(target=TARGETS.get(make)))[:2]:
        assert rows.y.tolist() == case.y.tolist()
        for (_, column), expected in zip(rows.frame.items(), case.features, strict=True):
            cells = [None if pd.isna(cell) else cell for cell in column]
            assert cells == pytest.approx(list(expected))


@pytest.mark.parametrize("make", TARGETS)
def test_a_doubtful_target_is_not_guessed(make, tmp_path):
    (tmp_path / "data").write_text(make().text)
    with pytest.raises(wq.InputError, match=f"--target {TARGETS[make]}"):
        read_tables(str(tmp_path / "data"), None, Layout())
