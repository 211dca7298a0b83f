"""Write a map as a derived NM or PET series in the study of the run's DICOM input."""
