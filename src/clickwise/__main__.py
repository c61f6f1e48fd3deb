from clickwise.cli import run

run()
