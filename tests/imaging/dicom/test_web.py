import pytest

from glioflow.errors import GlioflowError, InputError
from glioflow.imaging.dicom.web import DicomWebSource
from tests.support.dicom import PATIENT_ID, assert_no_identifiers, make_random_volume, write_study
from tests.support.orthanc import run_orthanc
from tests.support.programs import find_free_port


@pytest.mark.parametrize(
    ("suffix", "filters"),
    [
        ("/", {}),
        ("/studies/1.2.3", {"StudyInstanceUID": "1.2.3"}),
        ("/studies?PatientID=a%26b", {"PatientID": "a&b"}),
        ("?StudyDate=20240101-", {"StudyDate": "20240101-"}),
    ],
)
def test_an_address_is_split_into_root_filters_and_credentials(suffix, filters):
    source = DicomWebSource.from_url(f"https://user:p%40ss@localhost:8042/dicom-web{suffix}")
    assert source == DicomWebSource("https://localhost:8042/dicom-web", filters, ("user", "p@ss"))


@pytest.mark.parametrize(
    "suffix", [":port/", "/studies/1.2/series/3", "/?PatientID=", "/?patient=1", "/?PatientID"]
)
def test_an_address_that_could_select_the_wrong_studies_is_rejected(suffix):
    with pytest.raises(InputError, match="address is invalid"):
        DicomWebSource.from_url(f"http://localhost{suffix}")


def test_a_connection_error_names_neither_the_patient_nor_the_password():
    url = f"http://user:sesame@127.0.0.1:{find_free_port()}/web?PatientID={PATIENT_ID}"
    with pytest.raises(GlioflowError, match="unreachable") as error:
        DicomWebSource.from_url(url).list_series()
    assert_no_identifiers(str(error.value))
    assert "sesame" not in str(error.value)


def test_orthanc_is_searched_and_only_incomplete_series_are_downloaded_again(tmp_path, monkeypatch):
    scans = dict.fromkeys(("t2", "flair"), make_random_volume())
    write_study(tmp_path / "export", scans, distractors=False)
    write_study(tmp_path / "export", scans, patient_id="ZZOTHER", distractors=False, enhanced=True)
    with run_orthanc(tmp_path, password="sesame") as pacs:
        pacs.store_directory(tmp_path / "export")
        assert len(DicomWebSource.from_url(pacs.url).list_series()) == 4
        source = DicomWebSource.from_url(f"{pacs.url}?PatientID={PATIENT_ID}")
        source.retrieve_studies(tmp_path / "labelled", labelled_only=True)
        assert not (tmp_path / "labelled").exists()
        source.retrieve_studies(tmp_path / "download")
        paths = sorted((tmp_path / "download").rglob("*.dcm"))
        assert len(paths) == 16
        paths[0].unlink()
        modification_time = paths[-1].stat().st_mtime_ns
        source.retrieve_studies(tmp_path / "download")
        assert paths[0].exists()
        assert paths[-1].stat().st_mtime_ns == modification_time

        anonymous = DicomWebSource.from_url(source.root_url)
        with pytest.raises(GlioflowError, match=r"HTTP 401\. Set GLIOFLOW_DICOMWEB_TOKEN"):
            anonymous.list_series()
        monkeypatch.setenv("GLIOFLOW_DICOMWEB_USERNAME", "test")
        monkeypatch.setenv("GLIOFLOW_DICOMWEB_PASSWORD", "sesame")
        assert len(anonymous.list_series()) == 4
        with pytest.raises(GlioflowError, match=r"HTTP 404\. Pass the DICOMweb root"):
            DicomWebSource.from_url(pacs.rest_url + "/web").list_series()
