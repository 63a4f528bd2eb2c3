package api

// An Exchange is an item of GET /exchanges.
type Exchange struct {
	Name       string `json:"name"`
	Type       string `json:"type"`
	Durable    bool   `json:"durable"`
	AutoDelete bool   `json:"auto_delete"`
	Internal   bool   `json:"internal"`
	Alternate  string `json:"alternate,omitempty"`
	Bindings   int    `json:"bindings"`
}

// An ExchangePage answers GET /exchanges.
type ExchangePage struct {
	Exchanges []Exchange `json:"exchanges"`
	Total     int        `json:"total"`
	Next      string     `json:"next"`
}

// A Binding leads from an exchange to queue:NAME or to exchange:NAME.
type Binding struct {
	Destination string            `json:"destination"`
	Key         string            `json:"key"`
	Arguments   map[string]string `json:"arguments,omitempty"`
}

// A BindingPage answers GET /exchanges/NAME/bindings.
type BindingPage struct {
	Bindings []Binding `json:"bindings"`
	Total    int       `json:"total"`
	Next     string    `json:"next"`
}

// Destinations answers GET /exchanges/NAME/destinations.
type Destinations struct {
	Destinations []string `json:"destinations"`
}
