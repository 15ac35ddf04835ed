plans:
  free:
    perSecond: {rate: 5/s}
    daily: {rate: 1000/day}
  pro:
    perSecond: {rate: 50/s, burst: 100}
    daily: {rate: 100k/day}
  bulk-import:
    perSecond: {rate: 20/s}
    daily: {rate: 30/day}

# By customer ID: the plan to apply instead of the customer's own.
overrides:
  importer: bulk-import

# For all the customers of an organization together.
organization: {rate: 150/s}

# By ServeMux pattern, from 1 to 65535. Any other route costs 1.
routeCosts:
  POST /export: 5
