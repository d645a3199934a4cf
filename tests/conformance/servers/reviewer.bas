' Fill in a sheet as a person does. Each line of the file `entries` has a row, a column, "type" or
' "pick", and a text, between tabs. The sheet is then saved as each of saved.csv, .xlsx and .ods.
Sub Work
    folder = ConvertToURL(Environ("SHEET_FOLDER")) & "/"
    sheetName = Environ("SHEET_NAME")
    csv = Array(Setting("FilterName", "Text - txt - csv (StarCalc)"), Setting("FilterOptions", "44,34,76,1,,0,false,true,true"))
    If Right(sheetName, 4) = ".csv" Then how = csv Else how = Array()
    book = StarDesktop.loadComponentFromURL(folder & sheetName, "_blank", 0, how)
    view = book.CurrentController
    keyboard = createUnoService("com.sun.star.frame.DispatchHelper")
    Open folder & "entries" For Input As #1
    Do While Not EOF(1)
        Line Input #1, entry
        parts = Split(entry, Chr(9))
        cell = book.Sheets(0).getCellByPosition(CLng(parts(1)), CLng(parts(0)))
        If parts(2) = "pick" Then text = Choice(book, cell, CLng(parts(3))) Else text = parts(3)
        view.select(cell)
        keyboard.executeDispatch(view.Frame, ".uno:EnterString", "", 0, Array(Setting("StringName", text)))
    Loop
    Close #1
    book.storeToURL(folder & "saved.csv", csv)
    book.storeToURL(folder & "saved.xlsx", Array(Setting("FilterName", "Calc MS Excel 2007 XML")))
    book.storeToURL(folder & "saved.ods", Array(Setting("FilterName", "calc8")))
    book.close(True)
End Sub

' The entry at this place in the cell's drop-down list.
Function Choice(book, cell, place)
    list = book.Sheets.getCellRangesByName(cell.Validation.Formula1)(0)
    Choice = list.getCellByPosition(0, place).String
End Function

Function Setting(key, value)
    Dim pair As New com.sun.star.beans.PropertyValue
    pair.Name = key
    pair.Value = value
    Setting = pair
End Function
