from softwarp.cli import main

main(prog_name="softwarp")
