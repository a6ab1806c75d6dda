from svm_cvx.cli import main

raise SystemExit(main())
