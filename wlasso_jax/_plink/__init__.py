"""PLINK filesets, and the phenotype and covariate files that go with them."""
