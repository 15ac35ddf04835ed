package frameworks_test

import (
	"log"
	"net/http"
	"net/netip"

	"github.com/weir/weir"
	"github.com/weir/weir/adapter/httplimit"
	"github.com/weir/weir/atomicbucket"
)

// newLimit returns middleware that admits one request an hour from each client.
func newLimit(refuse func(http.ResponseWriter, *http.Request, weir.Decision)) func(http.Handler) http.Handler {
	clients, err := atomicbucket.NewKeyed[netip.Addr](atomicbucket.Config{Rate: weir.PerHour(1)}, 100_000)
	if err != nil {
		log.Fatal(err)
	}
	// Not gin's Context.ClientIP, which by default trusts any client's X-Forwarded-For.
	limit, err := httplimit.New(httplimit.Config{Limiter: weir.MapKey(clients, httplimit.ClientIP()), Refuse: refuse})
	if err != nil {
		log.Fatal(err)
	}
	return limit
}
