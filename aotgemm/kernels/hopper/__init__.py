"""The Hopper family: TMA and wgmma, for sm_90. Specs call it `backend: cute`."""
