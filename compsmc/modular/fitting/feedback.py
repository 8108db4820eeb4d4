def choose_feedback(brief, regression_for, guess):
    return 1
