import pandas as pd
import pytest

from clinigate import sdk
from clinigate.datasets import diabetes130


def test_the_command_writes_two_different_hospitals(cli, tmp_path):
    printed = cli(
        "datasets", "prepare", "simulated-readmission", "--out", tmp_path / "new/data", "--json"
    ).json
    development, local = (pd.read_csv(tmp_path / f"new/data/{name}.csv") for name in ("development", "local"))
    assert printed["development"]["rows"] == len(development) == 20_000
    assert printed["local"]["events"] == local["readmitted"].sum()
    assert set(development["patient_id"]).isdisjoint(local["patient_id"])
    assert local["age"].mean() > development["age"].mean() + 2
    assert 0 < development["creatinine"].isna().mean() < local["creatinine"].isna().mean()


def test_preparing_twice_is_harmless_but_a_users_file_is_never_replaced(tmp_path):
    assert sdk.prepare_dataset("simulated-readmission", tmp_path) == sdk.prepare_dataset(
        "simulated-readmission", str(tmp_path)
    )
    (tmp_path / "development.csv").unlink()
    (tmp_path / "local.csv").write_text("our own extract")
    with pytest.raises(sdk.BadInput, match=r"local\.csv already exists"):
        sdk.prepare_dataset("simulated-readmission", tmp_path)
    with pytest.raises(sdk.BadInput, match="Give --out a folder"):
        sdk.prepare_dataset("simulated-readmission", tmp_path / "local.csv")
    assert (tmp_path / "local.csv").read_text() == "our own extract"
    assert not (tmp_path / "development.csv").exists()


def test_an_unknown_dataset_lists_the_known_ones(tmp_path):
    with pytest.raises(sdk.BadInput, match="diabetes130, icu2012, nhanes-osa, simulated-osa, simulated-read"):
        sdk.prepare_dataset("diabetes", tmp_path)


def test_diabetes_codes_become_words_and_later_visits_of_known_patients_go():
    raw = b"""\
encounter_id,patient_nbr,race,gender,age,admission_type_id,discharge_disposition_id,time_in_hospital,\
num_medications,number_outpatient,number_emergency,number_inpatient,diag_1,number_diagnoses,A1Cresult,insulin,\
readmitted
100,4,Asian,Male,[90-100),3,22,1,2,3,4,5,V57,6,>8,Up,NO
9,1,AfricanAmerican,Female,[0-10),1,1,1,2,3,4,5,250.83,6,None,No,<30
10,2,?,Unknown/Invalid,[70-80),6,18,1,2,3,4,5,?,6,Norm,Down,>30
11,9,Other,Male,[70-80),1,11,1,2,3,4,5,428,6,None,No,NO
12,3,Other,Male,[70-80),2,3,1,2,3,4,5,459,6,>7,Steady,NO
13,1,Other,Male,[70-80),1,1,1,2,3,4,5,428,6,None,No,NO
"""
    development, local = diabetes130.cohorts(raw)
    assert development.to_csv(index=False, header=False).splitlines() == [
        "1,9,female,African American,0,1,2,6,5,4,3,home,emergency,diabetes,not tested,not given,1",
        "2,10,,,70,1,2,6,5,4,3,not recorded,not recorded,,normal,decreased,0",
        "3,12,male,Other,70,1,2,6,5,4,3,skilled nursing,urgent,circulatory,7 to 8,steady,0",
    ]
    assert local.to_csv(index=False, header=False).splitlines() == [
        "4,100,male,Asian,90,1,2,6,5,4,3,rehabilitation,elective,other,over 8,increased,0"
    ]


def test_diabetes_130_has_the_known_counts(shared, tmp_path):
    prepared = sdk.prepare_dataset("diabetes130", tmp_path, source=shared / "data/diabetes130")
    development, local = pd.read_csv(prepared.development.file), pd.read_csv(prepared.local.file)
    assert (len(development), len(local)) == (int(0.6 * 99_343), 32_944)
    assert development["encounter_id"].max() < local["encounter_id"].min()
    assert set(development["patient_id"]).isdisjoint(local["patient_id"])
    assert set(development.columns[development.isna().any()]) == {"sex", "race", "primary_diagnosis"}
