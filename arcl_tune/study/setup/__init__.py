"""What happens before a launch: inputs are checked, and the study is opened or resumed."""
