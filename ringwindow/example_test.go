package ringwindow_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/ringwindow"
)

// Just after a boundary, a fixed window no longer counts a burst that a sliding
// window still counts.
func Example() {
	var now time.Duration
	clock := func() time.Duration { return now }
	fixed, err := ringwindow.NewFixed(ringwindow.FixedConfig{Rate: weir.PerMinute(100), Clock: clock})
	if err != nil {
		log.Fatal(err)
	}
	sliding, err := ringwindow.NewSliding(ringwindow.SlidingConfig{Rate: weir.PerMinute(100), Clock: clock})
	if err != nil {
		log.Fatal(err)
	}
	for _, now = range []time.Duration{59 * time.Second, 61 * time.Second} {
		fmt.Println(now, fixed.AllowN(100), sliding.AllowN(100))
	}
	// Output:
	// 59s true true
	// 1m1s true false
}

// A daily quota for each account, which renews at midnight in Los Angeles, and a
// monthly one. A request is admitted only if it fits both.
func ExampleNewKeyedFixed() {
	const maxAccounts = 50_000
	daily, err := ringwindow.NewKeyedFixed[string](ringwindow.FixedConfig{
		Rate:     weir.PerDay(1000),
		TimeZone: "America/Los_Angeles",
	}, maxAccounts)
	if err != nil {
		log.Fatal(err)
	}
	monthly, err := ringwindow.NewKeyedFixed[string](ringwindow.FixedConfig{
		Rate:     weir.PerMonth(20_000),
		TimeZone: "America/Los_Angeles",
	}, maxAccounts)
	if err != nil {
		log.Fatal(err)
	}
	quota := weir.AllKeyed(daily, monthly)
	fmt.Println(quota.Decide("account-42", 10).Remaining)
	// Output: 990
}

// A subscription that started on the 31st renews on the last day of a shorter month.
func ExampleFixedConfig_LoadCalendar() {
	cfg := ringwindow.FixedConfig{
		Rate:  weir.PerMonth(20_000),
		Align: time.Date(2027, time.January, 31, 0, 0, 0, 0, time.UTC),
	}
	calendar, err := cfg.LoadCalendar()
	if err != nil {
		log.Fatal(err)
	}
	start, end := calendar.FindWindow(time.Date(2027, time.March, 10, 0, 0, 0, 0, time.UTC))
	fmt.Println(start.Format(time.DateOnly), end.Format(time.DateOnly))
	// Output: 2027-02-28 2027-03-31
}

// A reload validates every limit before it applies any.
func ExampleFixedConfig_Validate() {
	var limits struct {
		Daily   ringwindow.FixedConfig   `json:"daily"`
		Sliding ringwindow.SlidingConfig `json:"sliding"`
	}
	text := `{
		"daily":   {"rate": "10k requests per day", "timeZone": "Europe/Berlin"},
		"sliding": {"rate": "1 per 2 years"}
	}`
	err := json.Unmarshal([]byte(text), &limits)
	if err != nil {
		log.Fatal(err)
	}
	err = errors.Join(limits.Daily.Validate(), limits.Sliding.Validate())
	if err != nil {
		fmt.Println("keeping the current limits:", err)
		return
	}
	// Output: keeping the current limits: ringwindow: invalid Rate 1/2y: must be at least 1 per year
}
