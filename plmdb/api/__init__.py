"""What Python programs use besides the commands."""
