package api

import "net/netip"

// The first argument of weave-kube in the short-lived pods of kubectl weave.
const (
	TaskSurvey = "survey"      // takes a [SurveyPlan] as JSON, and prints a [Survey]
	TaskServe  = "check-serve" // answers on the check's ports
	TaskProbe  = "check-probe" // takes a [CheckPlan] as JSON, and prints a list of [CheckResult]
)

// NoArguments starts the error of a weave-kube that does not know a task.
const NoArguments = "weave-kube takes no arguments"

// A SurveyPlan is the install that a node is surveyed for.
type SurveyPlan struct {
	Ranges  []netip.Prefix `json:"ranges"`
	BinDir  string         `json:"binDir"`
	ConfDir string         `json:"confDir"`
	From    string         `json:"from,omitempty"` // the network that the cluster is to move from
}

// A Survey is what a node shows before anything is installed on it.
type Survey struct {
	// Refusal and Notes are what the agent would say of the pod's variables.
	Refusal string   `json:"refusal"`
	Notes   []string `json:"notes"`

	Runtime string `json:"runtime"` // "" if none was found, and then the directories are unknown
	// A directory that is the plan's under another name, as through a link, has the plan's name here.
	BinDirs []string `json:"binDirs"`
	ConfDir string   `json:"confDir"`
	// OtherNetwork is a configuration that the runtime would prefer to ours.
	OtherNetwork string `json:"otherNetwork"`
	// Overlaps are some of the host's routes into the pod ranges, as "10.32.0.0/16 on eth1".
	Overlaps    []string `json:"overlaps"`
	HasIPTables bool     `json:"hasIPTables"`
	SharedRoot  bool     `json:"sharedRoot"`
	ProxyMode   string   `json:"proxyMode"` // "" if kube-proxy does not answer
	// SupportsIPVS means that the kernel has what policy needs in kube-proxy's IPVS mode.
	SupportsIPVS bool `json:"supportsIPVS"`

	Old *OldNetwork `json:"oldNetwork,omitempty"` // if the plan names one
}

// The TCP and UDP ports of the check's pods. Its policy allows the first, and so denies the second.
const (
	CheckOpenPort    = 8080
	CheckGuardedPort = 8081
)

// The tests of kubectl weave check.
const (
	TestConnect   = "connect"
	TestFullSize  = "full-size"
	TestMulticast = "multicast"
	TestService   = "service"
	TestDNS       = "dns"
	TestPolicy    = "policy"
)

// A CheckPlan tells one pod what to test.
type CheckPlan struct {
	Tests   []string                `json:"tests"`
	Servers map[string][]netip.Addr `json:"servers"` // by node
	Service []netip.Addr            `json:"service"`
	DNSName string                  `json:"dnsName"`
}

// A CheckResult is the outcome of one test from one node.
type CheckResult struct {
	Test  string `json:"test"`
	From  string `json:"from"`
	To    string `json:"to,omitempty"`    // for a test between two pods
	Error string `json:"error,omitempty"` // "" if it passed
}
