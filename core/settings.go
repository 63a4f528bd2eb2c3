package core

import "bridge/core/internal/policy"

// These types belong to package policy, which documents their fields and methods.
type (
	// Settings are all that can change while the broker runs.
	Settings = policy.Settings
	// Limits bound the whole broker.
	Limits = policy.Limits
	// A Rule sets keys for the queues or topics that it matches.
	Rule = policy.Rule
	// A Policy is what holds for one queue or topic: its defaults with every matching Rule applied.
	Policy = policy.Policy
	// An Explanation says what holds for a name, and why.
	Explanation = policy.Explanation
	// An Overflow says what happens to a message for which there is no room.
	Overflow = policy.Overflow
	// A Routing says how a queue picks among its consumers.
	Routing = policy.Routing
	// Retry delays the redelivery of a nacked message.
	Retry = policy.Retry
	// A Route copies what is sent to one address to others, in the same commit.
	Route = policy.Route
	// A Selector reports whether a message is wanted.
	Selector = policy.Selector
	// A Format returns a copy of a message with a new body, or nil if it has nothing to say about it.
	Format = policy.Format
	// Parsers compile the selectors and the formats of routes.
	Parsers = policy.Parsers
	// A RouteStep is what one route does with a message.
	RouteStep = policy.Step
	// A RouteStop is an address that a message reaches, and the message as it is there.
	RouteStop = policy.Stop

	// Permissions say what users may do.
	Permissions = policy.Permissions
	// An Action is something that a user may be allowed to do.
	Action = policy.Action
	// An Identity is all that a client's permissions depend on. The zero Identity is an anonymous client.
	Identity = policy.Identity
	// A LoginMethod says who vouches for an Identity.
	LoginMethod = policy.LoginMethod
	// UserLimits bound all of one user's connections together.
	UserLimits = policy.UserLimits
)

// The choices for when_full.
const (
	Block      = policy.Block
	Reject     = policy.Reject
	DropOldest = policy.DropOldest
)

// The choices for router.
const (
	RoundRobin = policy.RoundRobin
	Exclusive  = policy.Exclusive
)

// The actions.
const (
	ActionPublish      = policy.ActionPublish
	ActionSubscribe    = policy.ActionSubscribe
	ActionSubscribeAll = policy.ActionSubscribeAll
	ActionBind         = policy.ActionBind
	ActionBrowse       = policy.ActionBrowse
	ActionPurge        = policy.ActionPurge
	ActionRedrive      = policy.ActionRedrive
	ActionManage       = policy.ActionManage
)

// The methods of logging in.
const (
	LoginListed      = policy.LoginListed
	LoginOpen        = policy.LoginOpen
	LoginCertificate = policy.LoginCertificate
	LoginToken       = policy.LoginToken
	LoginHook        = policy.LoginHook
	LoginUnchecked   = policy.LoginUnchecked
)

// DefaultLimits returns the limits of a broker with no configuration.
func DefaultLimits() Limits { return policy.DefaultLimits() }

// MatchQueue reports whether glob, in which * stands for any text and ? for one character, matches a queue's
// name. A backlog matches only a glob that spells its prefix, and the default dead store only its exact name.
func MatchQueue(glob, name string) bool { return policy.MatchQueue(glob, name) }

// DefaultRetry is the wait after a nack where no rule sets one.
var DefaultRetry = policy.DefaultRetry

// CheckRouteTarget reports why a route from one address cannot lead to the other.
func CheckRouteTarget(from, to Address) error { return policy.CheckTarget(from, to) }

// Unformatted returns a copy of m with a header that says why a format has left it as it was.
func Unformatted(m *Message, why error) *Message { return policy.Unformatted(m, why) }
