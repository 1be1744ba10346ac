// Package nftrace finds the nftables rule that drops a connection's packets, from the kernel's own trace of them.
// That covers iptables' nft back end, but not its legacy one.
package nftrace

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// eventDelay is how long the trace of a rejected packet may arrive after the rejection.
const eventDelay = 200 * time.Millisecond

// A Flow selects the packets to trace, in the caller's network namespace.
type Flow struct {
	// Client is one end of a TCP connection. With port 0, all packets to and from its address are traced.
	Client netip.AddrPort
	// Hold discards the client's packets once they have passed the forward hook, so that none leaves the machine.
	Hold bool
	// Ignore names a table whose drops do not end the trace.
	Ignore string
}

// A Drop is the rule or the policy that discarded a packet.
type Drop struct {
	Family, Table, Chain string // as the nft command takes them
	Handle               uint64 // 0 for the chain's policy
	Position             int    // in the chain, from 1; 0 for its policy, or if the rule has gone
	BaseChain            string // the chain by which the packet entered the table
	Hook                 string // such as "input"
	Reply                bool   // the packet was on its way to the client
}

// An Outcome is what became of a flow. It is empty if no nftables rule stopped it.
type Outcome struct {
	Held    bool // a packet reached the end of its way through this machine
	Ignored bool // the ignored table dropped a packet
	Drop    *Drop
}

// Run calls send while the flow is traced, and cancels its context at the first packet that is held or dropped.
// If it cannot trace, it fails without calling send.
func Run(flow Flow, send func(context.Context) (arrived bool)) (Outcome, error) {
	events, err := netlink.Dial(unix.NETLINK_NETFILTER, &netlink.Config{Groups: 1 << (unix.NFNLGRP_NFTRACE - 1)})
	if err != nil {
		return Outcome{}, fmt.Errorf("listen to the nftables trace: %w", err)
	}
	defer events.Close()
	table, err := addTable(flow)
	if err != nil {
		return Outcome{}, fmt.Errorf("add an nftables table for the trace: %w", err)
	}
	defer table.remove()

	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	trail := newTrail(table.name, flow.Ignore)
	go func() {
		defer cancel()
		read(events, trail)
	}()
	delay := eventDelay
	if send(ctx) {
		delay = 0
	}
	_ = events.SetReadDeadline(time.Now().Add(delay)) // fails only on a closed socket
	<-ctx.Done()
	if d := trail.Drop; d != nil && d.Handle != 0 {
		d.Position = position(table.conn, d)
	}
	return trail.Outcome, nil
}

func read(events *netlink.Conn, trail *trail) {
	for {
		messages, err := events.Receive()
		if err != nil && !errors.Is(err, unix.ENOBUFS) { // another program's trace can overflow the socket
			return
		}
		for _, message := range messages {
			if trail.follow(parseEvent(message.Data)) {
				return
			}
		}
	}
}
