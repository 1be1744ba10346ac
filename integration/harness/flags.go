package harness

import "flag"

// Every test package accepts all of these, so that one TESTFLAGS suits all the packages that a make target runs.
var (
	PolicyCases = flag.Int("policy.cases", 40, "how many random cases to compare with the oracle")
	PolicySeed  = flag.Uint64("policy.seed", 1, "the seed of the random cases")
	StormCalls  = flag.Int64("storm.calls", 1500, "how many calls the storm makes")
	StormSeed   = flag.Uint64("storm.seed", 1, "the seed of the storm's choices")
)
