package nft

import (
	"math"

	"github.com/google/nftables"
)

// A Priority orders the chains of one hook, lowest first.
type Priority = nftables.ChainPriority

// The priorities of our chains. Conntrack is at -200, firewalls at 0, IPVS at 98 and 99, and source NAT at 100.
const (
	BeforeAll          Priority = -450
	BeforeConntrack    Priority = -300
	BeforeBridgeFilter Priority = -200 // in a bridge table: after policy, and before br_netfilter
	AfterConntrack     Priority = -190
	DirectGuard        Priority = -150
	AfterDirectGuard   Priority = -140 // sees the labels that it has set
	BeforeFirewalls    Priority = -10
	EgressPolicy       Priority = -6
	IngressPolicy      Priority = -5
	BeforeMasquerade   Priority = 90
	AfterIPVS          Priority = 110 // and so after all firewalls
	AfterNAT           Priority = 300
	AfterAll           Priority = math.MaxInt32 - 2
)
