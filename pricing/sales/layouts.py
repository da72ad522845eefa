"""The headings that are recognised without options: generic aliases, and vendors' exports."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pricing.tables.headers import normalize_heading

# Normalized headings, by role. Earlier aliases, and earlier roles, take precedence.
_ALIASES = {
    "price": "price unitprice priceperunit sellingprice sellprice saleprice salesprice averageprice"
    " avgprice retailprice shelfprice netprice itemprice preis einzelpreis prix prixunitaire"
    " precio prezzo prijs",
    "units": "units unitssold quantity qty quantitysold qtysold unitsales salesunits salesqty"
    " salesquantity volume totalvolume salesvolume sold demand netquantity netunits itemssold"
    " netitemssold menge quantité cantidad aantal",
    "revenue": "revenue turnover salesvalue salesamount netsales linetotal grosssales netrevenue"
    " lineamount umsatz",
    "invoice": "invoice invoiceno invoiceid invoicenumber orderid orderno ordernumber receipt"
    " receiptno receiptid receiptnumber transactionid transactionno basketid ticketid",
    "status": "orderstatus financialstatus eventtype transactiontype linetype documenttype status"
    " type",
    "cancelled": "cancelled canceled iscancelled cancelledat canceledat voided isvoid",
    "is_return": "isreturn isrefund returnflag refundflag",
    "product": "sku productid productcode itemid itemcode itemno itemnumber stockcode product item"
    " upc ean gtin barcode article productname itemname producttitle artikel produkt produit"
    " producto description type",
    "name": "productname itemname producttitle product item description itemdescription"
    " productdescription name title bezeichnung",
    "store": "store storeid storecode storeno storenumber storename shop branch outlet retailer"
    " location site region filiale magasin tienda",
    "date": "date invoicedate orderdate saledate salesdate transactiondate purchasedate weekstart"
    " weekstarting weekending weekcommencing datetime timestamp createdat businessdate tradingdate"
    " postingdate billingdate documentdate transdate txndate dateofsale solddate calendardate"
    " weekdate weekstartdate weekstartingdate weekenddate weekendingdate periodstart"
    " periodstartdate periodend periodenddate yearweek yearmonth period"
    " week weekno weeknumber weeknum weekofyear fiscalweek isoweek calendarweek wk fiscalperiod day"
    " dayofmonth month fiscalmonth datum fecha woche kw semaine tag monat",
    "year": "year fiscalyear isoyear calendaryear financialyear fy yr jahr année año",
    "month": "month monthno monthnumber monthname monat mois mes",
    "time": "time timeofday uhrzeit",
    "currency": "currency currencycode ordercurrency documentcurrency transactioncurrency"
    " salescurrency localcurrency currencyiso curr cur ccy währung devise moneda valuta",
    "cost": "cost unitcost costprice costperunit purchaseprice kosten coût coste",
    "stock": "stock openingstock stockavailable available inventory onhand stockonhand"
    " closingstock endingstock endinginventory stockleft bestand",
    "sold_out": "soldout stockout outofstock",
    "promo": "promo promotion onpromo onpromotion ispromo promoflag promoted aktion",
    "current_price": "currentprice",
    "group": "category productcategory",
    "zone": "",
    "family": "",
    "brand": "",
    "size": "",
    "competitor": "",
}
HEADING_ALIASES = {role: aliases.split() for role, aliases in _ALIASES.items()}
EXTRA_PROMOTION_HEADINGS = ("deal", "ondeal", "feature", "featured", "display", "ondisplay")
CURRENCY_CODES = {
    "AUD", "BRL", "CAD", "CHF", "CNY", "CZK", "DKK", "EUR", "GBP", "HKD", "HUF", "INR", "JPY",
    "KRW", "MXN", "NOK", "NZD", "PLN", "RON", "SEK", "SGD", "TRY", "USD", "ZAR",
}  # fmt: skip
VARIANT_HEADINGS = (
    "variant", "variantname", "varianttitle", "productvariant", "productvarianttitle", "variation",
    "productvariation", "itemvariation", "option", "size", "packsize", "colour", "color", "flavour",
    "flavor", "uom", "salesunit", "unitofmeasure",
)  # fmt: skip


class Layout(NamedTuple):
    """A vendor's export of order lines.

    Attributes:
        name: The name shown to the user.
        headings: The candidate headings of each role, best first. An empty tuple disables a role;
            a role that is not listed keeps its generic aliases.
        signature: The layout applies to a file with one of these headings, its units heading, and
            its price or revenue heading.
        default_labels: Variant names that add nothing to the product's name.
        non_products: Product names of lines that sell no product.
    """

    name: str
    headings: Mapping[str, tuple[str, ...]]
    signature: tuple[str, ...]
    default_labels: tuple[str, ...] = ()
    non_products: tuple[str, ...] = ()


LAYOUTS = (
    # Order-level fields are filled only on an order's first line. Location is empty online.
    Layout(
        "Shopify order export",
        {
            "price": ("Lineitem price",),
            "units": ("Lineitem quantity",),
            "product": ("Lineitem sku", "Lineitem name"),
            "name": ("Lineitem name",),
            "date": ("Created at", "Paid at"),
            "invoice": ("Name", "Id"),
            "store": (),
        },
        signature=("Lineitem name", "Lineitem sku"),
        non_products=("Tip",),
    ),
    # Gross Sales is the line total before discounts. Refunds have negative quantities.
    Layout(
        "Square item details export",
        {
            "price": (),
            "revenue": ("Gross Sales", "Product Sales", "Net Sales"),
            "units": ("Qty",),
            "product": ("Item",),
            "variant": ("Price Point Name",),
        },
        signature=("Price Point Name",),
        default_labels=("Regular", "Regular Price"),
        non_products=("Custom Amount",),
    ),
    # item_subtotal is the line total before coupons.
    Layout(
        "WooCommerce order export, one row per item",
        {
            "price": (),
            "revenue": ("item_subtotal", "item_total"),
            "units": ("item_quantity",),
            "product": ("item_sku", "item_name"),
            "name": ("item_name",),
            "date": ("order_date", "date"),
            "invoice": ("order_id", "order_number"),
        },
        signature=("order_id", "order_number"),
    ),
    # Item Cost is the price that the customer pays for one unit.
    Layout(
        "WooCommerce Advanced Order Export",
        {
            "price": ("Item Cost",),
            "units": ("Quantity (- Refund)", "Quantity"),
            "product": ("SKU", "Item Name", "Name"),
            "date": ("Order Date",),
            "invoice": ("Order Number", "Order ID"),
        },
        signature=("Order Number",),
    ),
    # item-price is the line total.
    Layout(
        "Amazon order report",
        {
            "price": (),
            "revenue": ("item-price",),
            "units": ("quantity", "quantity-purchased", "quantity-shipped"),
            "product": ("sku", "asin", "product-name"),
            "date": ("purchase-date",),
            "invoice": ("amazon-order-id", "order-id"),
            "status": ("order-status", "item-status"),
        },
        signature=("amazon-order-id", "quantity-purchased"),
    ),
    # Net Value is the line total. "Item" is the line number within a billing document.
    Layout(
        "SAP billing document list",
        {
            "price": (),
            "revenue": ("Net Value", "Net Amount", "NETWR", "Nettowert"),
            "units": (
                "Billed Quantity", "Billed Qty", "Billing Quantity", "Bill.qty",
                "Invoiced Quantity", "FKIMG", "Fakturierte Menge", "Quantity",
            ),
            "product": ("Material", "Material Number", "MATNR", "Product"),
            "name": ("Material Description", "Description", "ARKTX"),
            "date": ("Billing Date", "Bill. Date", "FKDAT", "Fakturadatum"),
            "invoice": ("Billing Document", "Billing Doc.", "Bill.Doc.", "VBELN", "Faktura"),
            "currency": ("Currency", "Document Currency", "Curr.", "WAERK", "Währung"),
            "billing_type": ("Billing Type", "BillT", "FKART", "Fakturaart"),
            "cancelled": ("Cancelled", "Canceled", "FKSTO"),
        },
        signature=("Billing Date", "Bill. Date", "FKDAT", "Fakturadatum"),
    ),
)  # fmt: skip


def detect_layout(headings: Sequence[str]) -> Layout | None:
    """Return the first layout whose identifying headings are all present."""
    present = set(map(normalize_heading, headings))
    for layout in LAYOUTS:
        money = layout.headings["price"] or layout.headings["revenue"]
        required = money, layout.headings["units"], layout.signature
        if all(present.intersection(map(normalize_heading, names)) for names in required):
            return layout
    return None
