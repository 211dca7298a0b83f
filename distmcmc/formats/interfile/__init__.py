"""Interfile 3.3, with the keys of STIR, SIMIND, CASToR, PMOD, XMedCon and Siemens."""
