"""Sample missing predictors together with the parameters.

The joint model is the outcome's, times a sequence of regressions for the incomplete columns. Erler,
Rizopoulos and Lesaffre (2021), "JointAI: joint analysis and imputation of incomplete data in R".
"""
