from halfpixel.cli import main

main(prog_name="halfpixel")
