from projected_grpo.cli import main

main()
