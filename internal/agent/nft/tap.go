package nft

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// tapGroup is the NFLOG group after that of [Log].
const tapGroup = logGroup + 1

// attributeBridgePort is NFULA_IFINDEX_PHYSINDEV.
const attributeBridgePort = 6

// Tap sends a copy of a whole packet to the [Tapper].
var Tap = Step{op: opTap}

// A Tapper receives the packets that meet a [Tap] step in a bridge table.
type Tapper struct{ conn *netlink.Conn }

// OpenTapper returns once the kernel queues those packets for it.
func OpenTapper() (*Tapper, error) {
	const wholePacket = 0xffff
	conn, request, err := dialLog(tapGroup, wholePacket)
	if err != nil {
		return nil, err
	}
	request.Header.Flags |= netlink.Acknowledge
	_, err = conn.Send(request)
	for acknowledged := false; err == nil && !acknowledged; { // a packet may come first
		var messages []netlink.Message
		messages, err = conn.Receive()
		acknowledged = len(messages) > 0 && messages[0].Header.Type == netlink.Error
	}
	if err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("listen to NFLOG group %d (is another program using it?): %w", tapGroup, err)
	}
	return &Tapper{conn}, nil
}

// Run reports each packet from its IP header on, with the index of the bridge port that it came in by, or 0 if it is the host's.
// It calls lost when the kernel has dropped some. It returns when ctx is done or it fails, and closes the Tapper.
func (t *Tapper) Run(ctx context.Context, report func(port int, packet []byte), lost func()) error {
	defer t.conn.Close()
	defer context.AfterFunc(ctx, func() { _ = t.conn.Close() })()
	for {
		messages, err := t.conn.Receive()
		if errors.Is(err, unix.ENOBUFS) {
			lost()
		} else if err != nil {
			return fmt.Errorf("listen to NFLOG group %d: %w", tapGroup, err)
		}
		for _, m := range messages {
			if m.Header.Type>>8 == unix.NFNL_SUBSYS_ULOG {
				var port [4]byte
				copy(port[:], attribute(m, attributeBridgePort))
				report(int(binary.BigEndian.Uint32(port[:])), attribute(m, attributePayload))
			}
		}
	}
}
