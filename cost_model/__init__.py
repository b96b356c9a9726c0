"""The tools that measure, fit and judge the cost model. README.md says how to use them."""
