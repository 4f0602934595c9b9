from glioflow.cli import main

main()
