package nft

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// logGroup is the NFLOG group that Weave Net used, so other programs are unlikely to have taken it.
const logGroup = 86

// logBacklog is the socket's buffer. It fits the burst that a [Limit] lets through, at a page or two for each packet.
const logBacklog = 16 << 20

// From linux/netfilter/nfnetlink_log.h.
const (
	logConfig                     = unix.NFNL_SUBSYS_ULOG<<8 | 1
	configCommand, commandBind    = 1, 1
	configMode, copyPacket        = 2, 2
	configThreshold               = 5
	attributePayload              = 9
	attributePrefix               = 10
	copiedBytes, packetsPerWakeUp = 128, 1
)

// Listen reports the prefix and the first bytes, from the IP header on, of each packet that meets a [Log] step.
// It returns when ctx is done, or when it fails.
func Listen(ctx context.Context, report func(prefix string, packet []byte)) error {
	conn, request, err := dialLog(logGroup, copiedBytes)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_, err = conn.Send(request) // if the kernel refuses this, Receive returns the error below
	for err == nil || errors.Is(err, unix.ENOBUFS) {
		var messages []netlink.Message
		messages, err = conn.Receive()
		for _, m := range messages {
			if m.Header.Type>>8 == unix.NFNL_SUBSYS_ULOG {
				report(unix.ByteSliceToString(attribute(m, attributePrefix)), attribute(m, attributePayload))
			}
		}
	}
	return fmt.Errorf("listen to NFLOG group %d (is another program using it?): %w", logGroup, err)
}

// dialLog returns a socket, and the request that binds it to an NFLOG group.
func dialLog(group uint8, size uint32) (conn *netlink.Conn, request netlink.Message, err error) {
	config := netlink.NewAttributeEncoder()
	config.Bytes(configCommand, []byte{commandBind})
	config.Bytes(configMode, append(binary.BigEndian.AppendUint32(nil, size), copyPacket, 0))
	config.Bytes(configThreshold, binary.BigEndian.AppendUint32(nil, packetsPerWakeUp))
	attrs, err := config.Encode()
	if err == nil {
		conn, err = netlink.Dial(unix.NETLINK_NETFILTER, nil)
	}
	if err == nil {
		if err = conn.SetReadBuffer(logBacklog); err != nil {
			_ = conn.Close()
		}
	}
	if err != nil {
		return nil, request, fmt.Errorf("connect to netfilter: %w", err)
	}
	return conn, netlink.Message{
		Header: netlink.Header{Type: logConfig, Flags: netlink.Request},
		Data:   append([]byte{unix.AF_UNSPEC, unix.NFNETLINK_V0, 0, group}, attrs...),
	}, nil
}
