package codec

import (
	"fmt"
	"strings"

	"github.com/mochi-mqtt/server/v2/packets"
)

// maxFilters bounds the memory and the time that one packet can take.
const maxFilters = 1 << 16

// Options are the subscription options, as SUBSCRIBE encodes them.
type Options byte

// The options that are one bit.
const (
	NoLocal           Options = 0x04
	RetainAsPublished Options = 0x08
)

// QoS returns the highest QoS that the client wants.
func (o Options) QoS() byte { return byte(o & 0x03) }

// RetainHandling returns when retained messages are sent: 0 always, 1 if the subscription is new, 2 never.
func (o Options) RetainHandling() byte { return byte(o >> 4 & 0x03) }

// A Filter is one subscription that a client asks for or gives up.
type Filter struct {
	Text    string
	Options Options
	ID      uint32 // the subscription identifier, or 0
}

// SharePrefix starts the filter of a shared subscription.
const SharePrefix = "$share/"

// ParseSubscribe reads a SUBSCRIBE.
func ParseSubscribe(body []byte, v Version) (id uint16, filters []Filter, err error) {
	d := decoder{rest: body}
	id = d.packetID()
	subscriptionID := d.properties(v, inSubscribe).Number(packets.PropSubscriptionIdentifier, 0)
	for d.moreFilters(len(filters)) {
		f := Filter{Text: d.filter(), ID: subscriptionID}
		f.Options = Options(d.byte())
		if err := f.checkOptions(v); err != nil {
			d.fail(err)
		}
		filters = append(filters, f)
	}
	return id, filters, d.err
}

// ParseUnsubscribe reads an UNSUBSCRIBE.
func ParseUnsubscribe(body []byte, v Version) (id uint16, filters []string, err error) {
	d := decoder{rest: body}
	id = d.packetID()
	d.properties(v, inAny)
	for d.moreFilters(len(filters)) {
		filters = append(filters, d.filter())
	}
	return id, filters, d.err
}

func (d *decoder) moreFilters(read int) bool {
	switch {
	case len(d.rest) == 0 && read == 0:
		d.fail(violation("the packet holds no filter"))
	case len(d.rest) > 0 && read == maxFilters:
		d.fail(fmt.Errorf("%w: a packet may hold %d filters", packets.ErrQuotaExceeded, maxFilters))
	}
	return len(d.rest) > 0
}

func (d *decoder) filter() string {
	filter := string(d.text())
	if !wellFormed(filter) {
		d.fail(malformed(fmt.Sprintf("filter %.80q: it cannot be empty, + and # must fill a level, and # must come last", filter)))
	}
	return filter
}

func wellFormed(filter string) bool {
	for rest, more := filter, true; more; {
		var level string
		level, rest, more = strings.Cut(rest, "/")
		if strings.ContainsAny(level, "+#") && level != "+" && (level != "#" || more) {
			return false
		}
	}
	return filter != ""
}

func (f Filter) checkOptions(v Version) error {
	switch o := f.Options; {
	case o&0xc0 != 0, v != V5 && o > 2:
		return malformed("a reserved subscription option is set")
	case o.QoS() == 3:
		return violation("a subscription's QoS is 3")
	case o.RetainHandling() == 3:
		return violation("a subscription's Retain Handling is 3")
	case o&NoLocal != 0 && strings.HasPrefix(f.Text, SharePrefix):
		return violation("a shared subscription cannot be No Local")
	}
	return nil
}
