"""Reading recordings from files. Each reader imports its library when it is called."""
