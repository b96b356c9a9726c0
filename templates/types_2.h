enum { AOTGEMM_NO_OVERLAP = 4 }; /* a flag: launch without programmatic dependent launch */
