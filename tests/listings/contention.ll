define ptx_kernel void @contention(i64 %out) {
entry:
  %0 = call i32 @softwarp.thread.index.x()  ; contention.ptx:12
  %1 = inttoptr i64 %out to ptr addrspace(1)  ; contention.ptx:13
  %2 = atomicrmw add ptr addrspace(1) %1, i32 %0 syncscope("device") monotonic, align 4  ; contention.ptx:13
  %3 = add i64 %out, 4  ; contention.ptx:14
  %4 = inttoptr i64 %3 to ptr addrspace(1)  ; contention.ptx:14
  %5 = atomicrmw uinc_wrap ptr addrspace(1) %4, i32 99 syncscope("device") monotonic, align 4  ; contention.ptx:14
  %6 = add i64 %out, 8  ; contention.ptx:15
  %7 = inttoptr i64 %6 to ptr addrspace(1)  ; contention.ptx:15
  %8 = atomicrmw fadd ptr addrspace(1) %7, float 5.000000e-01 syncscope("device") monotonic, align 4  ; contention.ptx:15
  %9 = fadd float %8, 5.000000e-01  ; contention.ptx:15
  %10 = bitcast float %8 to i32  ; contention.ptx:15
  %11 = and i32 %10, 2139095040  ; contention.ptx:15
  %12 = icmp eq i32 %11, 0  ; contention.ptx:15
  %13 = and i32 %10, -2147483648  ; contention.ptx:15
  %flushed.e8 = select i1 %12, i32 %13, i32 %10  ; contention.ptx:15
  %14 = bitcast i32 %flushed.e8 to float  ; contention.ptx:15
  %15 = fadd float %14, 5.000000e-01  ; contention.ptx:15
  %16 = bitcast float %15 to i32  ; contention.ptx:15
  %17 = and i32 %16, 2139095040  ; contention.ptx:15
  %18 = icmp eq i32 %17, 0  ; contention.ptx:15
  %19 = and i32 %16, -2147483648  ; contention.ptx:15
  %flushed.e8.1 = select i1 %18, i32 %19, i32 %16  ; contention.ptx:15
  %20 = bitcast i32 %flushed.e8.1 to float  ; contention.ptx:15
  %21 = fcmp one float %9, %20  ; contention.ptx:15
  br i1 %21, label %22, label %26  ; contention.ptx:15
22:
  %23 = bitcast float %9 to i32  ; contention.ptx:15
  %24 = cmpxchg ptr addrspace(1) %7, i32 %23, i32 %flushed.e8.1 syncscope("device") monotonic monotonic, align 4  ; contention.ptx:15
  %25 = extractvalue { i32, i1 } %24, 0  ; contention.ptx:15
  br label %26  ; contention.ptx:15
26:
  %27 = add i64 %out, 12  ; contention.ptx:17
  %28 = inttoptr i64 %27 to ptr addrspace(1)  ; contention.ptx:17
  %29 = load atomic i32, ptr addrspace(1) %28 syncscope("device") monotonic, align 4  ; contention.ptx:17
  br label %30  ; contention.ptx:17
30:
  %31 = phi i32 [ %29, %26 ], [ %58, %30 ]
  %32 = trunc i32 %31 to i16  ; contention.ptx:17
  %33 = lshr i32 %31, 16  ; contention.ptx:17
  %34 = trunc i32 %33 to i16  ; contention.ptx:17
  %35 = bitcast i16 %32 to half  ; contention.ptx:17
  %36 = fpext half %35 to float  ; contention.ptx:17
  %37 = fpext half 0xH3C00 to float  ; contention.ptx:17
  %38 = fadd float %36, %37  ; contention.ptx:17
  %39 = fptrunc float %38 to half  ; contention.ptx:17
  %40 = bitcast half %39 to i16  ; contention.ptx:17
  %41 = and i16 %40, 32767  ; contention.ptx:17
  %42 = icmp ugt i16 %41, 31744  ; contention.ptx:17
  %43 = select i1 %42, i16 32767, i16 %40  ; contention.ptx:17
  %44 = bitcast i16 %34 to half  ; contention.ptx:17
  %45 = fpext half %44 to float  ; contention.ptx:17
  %46 = fpext half 0xH4000 to float  ; contention.ptx:17
  %47 = fadd float %45, %46  ; contention.ptx:17
  %48 = fptrunc float %47 to half  ; contention.ptx:17
  %49 = bitcast half %48 to i16  ; contention.ptx:17
  %50 = and i16 %49, 32767  ; contention.ptx:17
  %51 = icmp ugt i16 %50, 31744  ; contention.ptx:17
  %52 = select i1 %51, i16 32767, i16 %49  ; contention.ptx:17
  %53 = zext i16 %43 to i32  ; contention.ptx:17
  %54 = zext i16 %52 to i32  ; contention.ptx:17
  %55 = shl i32 %54, 16  ; contention.ptx:17
  %56 = or i32 %53, %55  ; contention.ptx:17
  %57 = cmpxchg ptr addrspace(1) %28, i32 %31, i32 %56 syncscope("device") monotonic monotonic, align 4  ; contention.ptx:17
  %58 = extractvalue { i32, i1 } %57, 0  ; contention.ptx:17
  %59 = icmp ne i32 %58, %31  ; contention.ptx:17
  br i1 %59, label %30, label %60  ; contention.ptx:17
60:
  br label %lock  ; contention.ptx:17
lock:
  %61 = add i64 %out, 16  ; contention.ptx:19
  %62 = inttoptr i64 %61 to ptr addrspace(1)  ; contention.ptx:19
  %63 = cmpxchg ptr addrspace(1) %62, i32 0, i32 1 syncscope("device") acquire acquire, align 4  ; contention.ptx:19
  %64 = extractvalue { i32, i1 } %63, 0  ; contention.ptx:19
  %65 = icmp ne i32 %64, 0  ; contention.ptx:20
  br i1 %65, label %lock, label %66  ; contention.ptx:21
66:
  %67 = add i64 %out, 20  ; contention.ptx:22
  %68 = inttoptr i64 %67 to ptr addrspace(1)  ; contention.ptx:22
  %69 = load i32, ptr addrspace(1) %68, align 4  ; contention.ptx:22
  %70 = add i32 %69, 3  ; contention.ptx:23
  %71 = add i64 %out, 20  ; contention.ptx:24
  %72 = inttoptr i64 %71 to ptr addrspace(1)  ; contention.ptx:24
  store i32 %70, ptr addrspace(1) %72, align 4  ; contention.ptx:24
  %73 = add i64 %out, 16  ; contention.ptx:25
  %74 = inttoptr i64 %73 to ptr addrspace(1)  ; contention.ptx:25
  store atomic i32 0, ptr addrspace(1) %74 syncscope("device") release, align 4  ; contention.ptx:25
  ret void  ; contention.ptx:26
}

declare i32 @softwarp.thread.index.x()
